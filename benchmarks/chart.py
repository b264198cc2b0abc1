"""The saved results as an SVG bar chart."""

from html import escape

from benchmarks.results import Jobs, fastest

BARS = {
    "corert": ("corert",),
    "corert --tolerance": ("corert-0.*",),
    "bare process pool": ("pool-*",),
    "bare script": ("script-*",),
    "Daft, tuned": ("daft-*-tuned",),
    "Ray Data, tuned": ("ray-*-tuned",),
    "Daft, plain": ("daft-*-plain",),
    "Ray Data, plain": ("ray-*-plain",),
}
WIDTH, LEFT, LONGEST, LINE = 760, 150, 470, 22


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'


def draw(jobs: Jobs) -> str:
    """One panel for each job, on its own scale; each bar is the better of that peer's engines."""
    parts = [_text(16, 24, "Whole-process time and peak memory. Shorter is better.")]
    y = 30
    for name, job in jobs.items():
        bars = {label: s for label, names in BARS.items() if (s := fastest(job["runs"], *names))}
        slowest = max((standing.seconds for standing in bars.values()), default=1)
        y += LINE + 8
        parts.append(_text(16, y, f"{name}: {job['description']}", 'font-weight="600"'))
        for label, standing in sorted(bars.items(), key=lambda bar: bar[1].seconds):
            y += LINE
            length = LONGEST * standing.seconds / slowest
            colour = "#1f6feb" if label.startswith("corert") else "#afb8c1"
            parts += [
                _text(LEFT - 8, y, label, 'text-anchor="end"'),
                f'<rect x="{LEFT}" y="{y - 13}" width="{length:.1f}" height="17" fill="{colour}"/>',
                _text(LEFT + length + 6, y, str(standing)),
            ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 18}" width="{WIDTH}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )
