"""A project and its model file as one text, so that a span alone says which file a message is about."""

from pkdsl.language.diagnostics import Report, Span


class Sources(Report):
    def __init__(self, filename: str) -> None:
        super().__init__("", filename)
        self._files: list[tuple[int, Report]] = []

    def add(self, text: str, filename: str) -> Span:
        """Where the file lies in the joint text."""
        start, file = len(self.text), Report(text, filename)
        self._files.append((start, file))
        self.text += file.text + "\n"
        return start, len(self.text)

    def _format(self, span: Span, message: str) -> str:
        offset, file = next(entry for entry in reversed(self._files) if entry[0] <= span[0])
        return file._format((span[0] - offset, span[1] - offset), message)
