"""A small environment, in the form that TRL's `environment_factory` takes. Its tasks are in tasks.jsonl."""

from typing import Any, Literal, get_args

Speed = Literal["economy", "standard", "express"]


class Parcels:
    """The agent must ship a parcel as the customer asks. Customers do not use the tool's own words."""

    def reset(self, right: dict[str, Any], **task: Any) -> None:
        self._right = right
        self._shipped: list[dict[str, Any]] = []

    def ship(self, speed: Speed, insured: bool) -> str:
        """Ship the parcel.

        Args:
            speed: The service.
            insured: Whether to insure it.
        """
        if speed not in get_args(Speed):
            raise ValueError(f"there is no speed {speed!r}")
        self._shipped.append({"speed": speed, "insured": insured})
        return "Shipped."

    def get_reward(self) -> float:
        return float(self._shipped == [self._right])

    def _get_feedback(self, messages: list[dict[str, Any]]) -> dict[str, Any]:
        """If the first turn made another call, it gets a hint that names this one."""
        return {"turn": 1, "right_calls": [{"name": "ship", "arguments": self._right}]}
