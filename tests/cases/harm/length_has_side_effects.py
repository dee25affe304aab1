"""The length of this source is known only by making its batches, which draws random numbers.

expect: nothing
holds: numbers("passes") == [2]
"""

import watchtrain


class Buckets:
    passes = 0

    def __iter__(self):
        self.passes += 1
        yield from range(50)

    def __len__(self):
        return sum(1 for _ in self)


watch, buckets = watchtrain.start(), Buckets()
for epoch in range(2):
    for batch in watch.wrap(buckets):
        watch.step(1 / (1 + batch + 50 * epoch))
print("passes", buckets.passes)
