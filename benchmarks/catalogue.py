"""The benchmark jobs. Each keeps `id` and writes Parquet."""

from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import inputs
from benchmarks.store import stored


@dataclass(frozen=True)
class Tuning:
    """A peer's settings: see `Plan`."""

    batch: int
    block: int
    actors: bool = False


@dataclass(frozen=True, kw_only=True)
class Job:
    description: str
    model: str  # in the zoo
    kind: str
    columns: list[str]
    source: str  # in SOURCES
    rows: int
    files: int
    plain: Tuning
    tuned: Tuning
    format: str = "parquet"
    place: str = "local"  # or s3, or cluster: on a Ray cluster that is already running
    engines: tuple[str, ...] = ("onnxruntime", "openvino")
    runners: tuple[str, ...] = ("daft", "ray", "pool")
    fixed_size: bool = False

    def scaled(self, scale: float) -> "Job":
        """Fewer rows. The files stay as many, unless they are what the job is about."""
        if self.fixed_size:
            return self
        rows = max(round(self.rows * scale), 4)
        files = round(self.files * scale) if self.files > 100 else self.files
        # A block that is large for the input would leave a peer's workers idle.
        tuned = replace(self.tuned, block=min(self.tuned.block, -(-rows // 8)))
        return replace(self, rows=rows, files=max(min(files, rows), 1), tuned=tuned)

    def input_folder(self, data: Path) -> Path:
        return stored(
            f"inputs/{self.source}-{self.rows}-{self.files}-{self.format}",
            lambda folder: inputs.write_input(
                folder, data, SOURCES[self.source], self.rows, self.files, self.format
            ),
        )


SOURCES: dict[str, inputs.Maker] = {
    "news": inputs.news,
    "documents": inputs.documents,
    "queries": inputs.queries,
    "pairs": inputs.pairs,
    "pictures": inputs.pictures,
    "photos": inputs.photos,
    "features": inputs.features(64),
    "wide-features": inputs.features(2000),
}

TEXT = Job(
    description="news items, MiniLM embeddings",
    model="minilm",
    kind="text",
    columns=["text"],
    source="news",
    rows=7600,
    files=4,
    plain=Tuning(32, 32, actors=True),
    tuned=Tuning(8, 475),
)
IMAGE = Job(
    description="JPEGs, ResNet-50 logits",
    model="resnet-50",
    kind="image",
    columns=["image"],
    source="pictures",
    rows=1000,
    files=4,
    plain=Tuning(32, 32, actors=True),
    tuned=Tuning(2, 16),
)
TABLE = Job(
    description="rows of 64 floats, MLP",
    model="mlp",
    kind="table",
    columns=inputs.feature_names(64),
    source="features",
    rows=8_000_000,
    files=16,
    plain=Tuning(65536, 65536, actors=True),
    tuned=Tuning(1024, 500_000),
)

JOBS = {
    "text": TEXT,
    "image": IMAGE,
    "table": TABLE,
    "mobilenet": replace(
        IMAGE, description="JPEGs, MobileNetV3 logits", model="mobilenet-v3", tuned=Tuning(4, 16)
    ),
    "trees": replace(
        TABLE,
        description="rows of 64 floats, 500 boosted trees",
        model="trees",
        engines=("onnxruntime",),
    ),
    "hundred-texts": replace(
        TEXT, rows=100, files=1, runners=("script",), engines=("onnxruntime",), fixed_size=True
    ),
    "documents": replace(
        TEXT,
        description="long documents, MiniLM embeddings",
        source="documents",
        rows=400,
        tuned=Tuning(1, 10),
    ),
    "queries": replace(
        TEXT,
        description="five-word queries, MiniLM embeddings",
        source="queries",
        rows=24_000,
        tuned=Tuning(64, 1000),
    ),
    "reranker": replace(
        TEXT,
        description="pairs, MiniLM cross-encoder",
        model="reranker",
        kind="pairs",
        columns=["query", "passage"],
        source="pairs",
        rows=3800,
    ),
    "photos": replace(
        IMAGE,
        description="12-megapixel JPEGs, ResNet-50 logits",
        source="photos",
        rows=120,
        tuned=Tuning(2, 4),
    ),
    "wide": replace(
        TABLE,
        description="rows of 2,000 floats, MLP",
        model="wide-mlp",
        columns=inputs.feature_names(2000),
        source="wide-features",
        rows=160_000,
        files=8,
        tuned=Tuning(1024, 20_000),
    ),
    "tiny-files": replace(
        TABLE, description="rows in 10,000 files, MLP", rows=200_000, files=10_000
    ),
    "row-group": replace(TABLE, description="rows in one row group, MLP", rows=4_000_000, files=1),
    "s3": replace(IMAGE, description="JPEGs on a local S3 server, ResNet-50", place="s3", rows=500),
    "csv": replace(TABLE, description="CSV rows, MLP", format="csv", rows=1_000_000),
    "jsonl": replace(TABLE, description="JSON lines, MLP", format="jsonl", rows=500_000),
    "arrow": replace(TABLE, description="Arrow IPC rows, MLP", format="arrow", rows=4_000_000),
    "image-folder": replace(IMAGE, description="JPEG files, ResNet-50", format="images", rows=500),
}
JOBS |= {
    f"{name}-cluster": replace(JOBS[name], place="cluster", runners=("ray",))
    for name in ("text", "image", "table", "mobilenet")
}
