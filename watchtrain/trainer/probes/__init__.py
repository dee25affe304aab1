"""A probe listens to events, looks at something now and then, and posts what it has measured.

The rules decide what that means, and word it. A probe that raises is dropped, and the verdict says so.
"""
