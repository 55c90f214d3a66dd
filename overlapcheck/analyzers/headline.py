"""A verdict's sentence."""


class Headline(str):
    """A verdict's sentence that knows its two parts, so that no report has to parse it."""

    label: str
    """The verdict as the sentence words it, such as "Probably unsafe"."""
    joint: str
    detail: str

    def __new__(cls, label: str, joint: str, detail: str) -> "Headline":
        headline = super().__new__(cls, label + joint + detail if detail else f"{label}.")
        headline.label, headline.joint, headline.detail = label, joint, detail
        return headline

    def __reduce__(self) -> tuple[type["Headline"], tuple[str, str, str]]:
        return Headline, (self.label, self.joint, self.detail)

    @staticmethod
    def of(verdict: str, sentence: str) -> "Headline":
        """A plain sentence gets the verdict as its label."""
        return sentence if isinstance(sentence, Headline) else Headline(verdict.capitalize(), ": ", sentence)

    def followed_by(self, sentence: str) -> "Headline":
        return Headline(self.label, self.joint, f"{self.detail} {sentence}".strip())
