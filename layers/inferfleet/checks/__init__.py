"""The program that a check's Job runs: it asks pods questions, and judges their answers. Start at `judge`.

It runs on a plain Python image, so it imports only the standard library, and what `shipping` packs with it.
"""
