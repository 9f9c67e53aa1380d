"""Runs several commands of nova-manage or keystone-manage, and imports their slow modules only once.

manage.py nova|keystone CONF COMMANDS      COMMANDS is a JSON list with one list of arguments for each command
"""
import importlib
import json
import os
import sqlite3
import sys

project, config_file, commands_json = sys.argv[1:]
if project == "keystone":
    # Keystone writes on one connection while it reads on another, which SQLite allows only in WAL mode, which persists.
    database = sqlite3.connect(os.path.join(os.path.dirname(config_file), "keystone.db"))
    database.execute("pragma journal_mode=wal")
    database.close()
main = importlib.import_module(f"{project}.cmd.manage").main
for command in json.loads(commands_json):
    # A command parses the configuration into global state, so each needs a process of its own.
    if os.fork() == 0:
        sys.argv = [f"{project}-manage", "--config-file", config_file, *command]
        sys.exit(main())
    if os.wait()[1] != 0:
        sys.exit(f"{project}-manage {command[0]} failed")
