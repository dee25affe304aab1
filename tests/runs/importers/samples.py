"""Event files from TensorBoard's own classes, and curves in a form that is easy to compare."""

import io

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

THEN = 1.7e9


def framed(*messages):
    data = io.BytesIO()
    for message in messages:
        RecordWriter(data).write(message.SerializeToString())
    return data.getvalue()


def scalar(tag, step, value, time=THEN):
    return Event(
        wall_time=time, step=step, summary=Summary(value=[Summary.Value(tag=tag, simple_value=value)])
    )


def events(points, start=THEN):
    """From (tag, step, value), a second apart."""
    version = Event(wall_time=start, file_version="brain.Event:2")
    return framed(version, *(scalar(*point, start + number) for number, point in enumerate(points)))


def pairs(run, metric, **options):
    curve = run.curve(metric, **options)
    return list(zip(curve.steps.tolist(), curve.values.tolist(), strict=True))
