"""Why a race pass could not check something."""

from enum import StrEnum


class UnseenReason(StrEnum):
    """The collector writes those from NOT_PATCHED to HOST_SIDE, by their place here."""

    NOT_OBSERVED = "not-observed"  # the run had no Sanitizer API
    NOT_PATCHED = "not-patched"
    TMA = "tma"
    NOT_ALONE = "not-alone"  # the GPU would not fall idle, or a stream was being captured
    NO_ROOM = "no-room"
    TOO_LARGE = "too-large"
    VARIES = "varies"  # a graph whose footprint changes, in a launch that was not observed
    UNREAD_CALL = "unread-call"
    UNREAD_GRAPH = "unread-graph"
    HOST_SIDE = "host-side"
    POOL = "pool"
    SCATTERED = "scattered"
    BRANCHES = "branches"
    ROWS = "rows"
    TEXTURES = "textures"
    GREEN_CONTEXTS = "green-contexts"
    UNDECIDED = "undecided"
