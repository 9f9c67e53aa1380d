"""Serves Keystone's or Placement's API on loopback.

serve_api.py keystone|placement PORT
"""
import sys
from wsgiref import simple_server

from tuning import tune_runtime

tune_runtime()
project, port = sys.argv[1:]
# Both projects would parse these arguments as their own.
del sys.argv[1:]
if project == "keystone":
    from keystone.server.wsgi import initialize_public_application as create_application
else:
    from placement.wsgi import init_application as create_application

# The server is single-threaded because of SQLite, so it needs a large listen backlog.
simple_server.WSGIServer.request_queue_size = 128
simple_server.make_server("127.0.0.1", int(port), create_application()).serve_forever()
