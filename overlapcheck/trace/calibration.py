"""A machine's copy rates, which the tracer measures and the analyzers use."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Calibration:
    """Rates measured on one machine by `doctor --calibrate`. A rate in GB/s is also one in bytes per nanosecond."""

    upload_gb_s: float
    download_gb_s: float
    duplex_upload_gb_s: float
    """While a download runs."""
    duplex_download_gb_s: float
