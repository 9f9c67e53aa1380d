"""Runs Nova's API, conductor, scheduler and computes in one process, so that they communicate without a message broker.

serve_nova.py CONF...

Each line on stdin reloads the CONF files and recreates the scheduler's HostManager, as a restart of nova-scheduler
would. After startup and after each reload, it prints one line: "ready", or the error that stops the scheduler.
"""
import nova.monkey_patch  # noqa: F401

import functools
import importlib
import sys
import time

import nova.conf
from eventlet import greenio
from nova import config, context, objects, service
from nova.objects import host_mapping
from nova.scheduler import host_manager, manager
from oslo_log import log
from tuning import tune_runtime

CONF = nova.conf.CONF


def start_service(topic, host):
    nova_service = service.Service.create(binary=f"nova-{topic}", topic=topic, host=host)
    nova_service.start()
    return nova_service


def log_duration(method):
    """Wraps select_destinations to log the duration of each call, which bench/nova.js parses."""

    @functools.wraps(method)
    def call_and_log(*args, **kwargs):
        started_at = time.perf_counter()
        try:
            return method(*args, **kwargs)
        finally:
            duration_ms = 1000 * (time.perf_counter() - started_at)
            print(f"select_destinations took {duration_ms:.2f} ms", file=sys.stderr, flush=True)

    return call_and_log


tune_runtime()
manager.SchedulerManager.select_destinations = log_duration(manager.SchedulerManager.select_destinations)
objects.register_all()
config.parse_args(["nova", *(f"--config-file={path}" for path in sys.argv[1:])])
log.setup(CONF, "nova")
# The driver can be imported only once the objects are registered, and Nova loads drivers only from its own package.
driver = importlib.import_module("driver")
driver.fake.Driver = driver.Driver

service.WSGIService("osapi_compute").start()
start_service("conductor", CONF.host)
scheduler = start_service("scheduler", CONF.host)
for name in driver.HOSTS:
    start_service("compute", name)
host_mapping.discover_hosts(context.get_admin_context())
print("ready", flush=True)

for _ in greenio.GreenPipe(sys.stdin.fileno(), "rb"):
    try:
        CONF.reload_config_files()
        scheduler.manager.host_manager = host_manager.HostManager()
        print("ready", flush=True)
    except Exception as error:
        print(repr(error), flush=True)
