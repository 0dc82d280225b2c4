"""The agent, a pilot's process at the site: the queue's runner, linked to the server through the hub.

`pilot` is the main process, and `environment` is what it has been granted and shows its tasks. Dask needs
threads and the runner's core bears none, so Dask lives in a child, the `transport_process`, which `link`
starts anew for each session.
"""
