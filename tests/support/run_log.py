"""What handlers write down themselves. It holds also when no status or log line gets out."""


class RunLog:
    def __init__(self, path):
        self._path = path
        path.touch()

    def note(self, ctx):
        """Call this in the handler. It returns the number of this run of the occurrence."""
        with self._path.open("a") as log:
            log.write(f"{ctx.occurrence_id}\n")
        return self._path.read_text().count(ctx.occurrence_id)

    def count(self, occurrence):
        return self._path.read_text().count(occurrence.id)

    def noting(self, handler):
        def run(ctx):
            self.note(ctx)
            return handler(ctx)

        return run
