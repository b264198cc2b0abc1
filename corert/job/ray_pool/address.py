"""The kinds of address that a cluster has. Importing this file does not load Ray."""


def is_jobs_address(address: str) -> bool:
    """Whether it is the job server's, to which no driver can connect."""
    return address.strip().lower().startswith(("http://", "https://"))
