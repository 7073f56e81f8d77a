"""The program that runs inside the guest.

It uses only the standard library of Python 3.8 and its own modules, and knows nothing of how it got there.
"""
