from enum import StrEnum


class Phase(StrEnum):
    """Where a run stands. Each member equals its name."""

    IDLE = "IDLE"
    PLANNING = "PLANNING"
    ACTING = "ACTING"
    OBSERVING = "OBSERVING"
    ANSWERING = "ANSWERING"
    REJECTED = "REJECTED"
    EXHAUSTED = "EXHAUSTED"
