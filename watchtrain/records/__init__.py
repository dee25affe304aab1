"""The record types and their encoding: one stream serves sockets, files and SSH. No I/O.

Only `decoder` and `encoder` need more than the standard library.
"""
