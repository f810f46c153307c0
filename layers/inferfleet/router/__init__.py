"""The program that carries requests from a cluster's gateway to the model pods.

It runs in pods, so it imports nothing else of inferfleet. `proxy.py` has a request's way from start to end.
"""
