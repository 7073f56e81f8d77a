"""All that an intake holds, and hands to its next execution."""

import base64
import zlib
from datetime import datetime
from typing import Self

from pydantic import BaseModel, Field

from fleetmend.contracts.alerts import AlertLog, Batch
from fleetmend.contracts.intake import RunEnded
from fleetmend.diagnosis.alerts.tracker import TrackerState
from fleetmend.diagnosis.alerts.unheard import Unheard


class InventoryOutage(BaseModel):
    """An inventory that does not answer."""

    since: datetime
    why: str
    retry_at: datetime


class IntakeState(BaseModel):
    """What was only observed counts as new once the mode is raised."""

    batches: list[Batch] = Field(default_factory=list)
    endings: list[RunEnded] = Field(default_factory=list)
    acting: TrackerState = Field(default_factory=TrackerState)
    observing: TrackerState = Field(default_factory=TrackerState)
    log: AlertLog = AlertLog()
    blind: InventoryOutage | None = None
    unheard: Unheard = Field(default_factory=Unheard)
    packed: str = ""
    """All of the above, compressed, since the faults of one storm would fill a payload."""

    def pack(self) -> dict[str, str]:
        text = self.model_dump_json(exclude_defaults=True)
        return {"packed": base64.b64encode(zlib.compress(text.encode(), 3)).decode()}

    def unpack(self) -> Self:
        return self.model_validate_json(zlib.decompress(base64.b64decode(self.packed))) if self.packed else self
