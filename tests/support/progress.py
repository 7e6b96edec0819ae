"""How the jobs of tests report progress."""

from milvaion_worker.protocol.progress import Progress, progress_entry


def report_progress(ctx, done, total=None, message=None):
    entry = progress_entry(Progress(done, total, message))
    ctx._log.write(entry.level, entry.message, None, entry.data, entry.category)
