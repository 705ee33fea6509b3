"""Progress as lines of text, which suit a spinner and a log alike."""

from pocketbench.progress import Progress


class Meter:
    """Says how far a long step has come, at every tenth of it."""

    def __init__(self, say: Progress, title: str, steps: int = 1) -> None:
        self.say, self.title, self.steps, self.done, self.tenths = say, title, steps, 0, 0
        say(title)

    def advance(self) -> None:
        self.done += 1
        self.reach(self.done / self.steps)

    def reach(self, share: float) -> None:
        if self.tenths < int(10 * share) < 10:
            self.tenths = int(10 * share)
            self.say(f"{self.title}: {self.tenths}0%")
