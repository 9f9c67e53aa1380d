"""Connects an unmodified nova-scheduler to Berth. Berth's docs/nova.md describes the setup.

BerthFilter sends Berth the hosts that passed Nova's other filters, with Nova's weights, and keeps the hosts in Berth's
response. Nova weighs after filtering, so BerthWeigher then restores Berth's order.

One filter and one weigher instance serve all concurrent requests, so per-request state is stored on the RequestSpec.
"""
from __future__ import annotations

import contextlib
import dataclasses
import http.client
import json
import re
import ssl
import time
from typing import Any, Iterable

from nova import context, objects
from nova.scheduler import filters, weights
from oslo_config import cfg
from oslo_log import log

LOG = log.getLogger(__name__)
CONF = cfg.CONF
CONF.register_opts(
    [
        cfg.StrOpt("url", help="Berth's address, such as http://berth.berth.svc:8080."),
        cfg.StrOpt("token_file", help="A file with Berth's token, or with several, one a line."),
        cfg.StrOpt("ca_file", help="The CAs to trust for an https URL, in place of the system's."),
        cfg.FloatOpt("timeout", default=10.0, min=0.1, help="Seconds to wait in each try. Berth may take 9."),
        cfg.IntOpt("retries", default=2, min=0, help="How often a call that failed is tried again."),
        cfg.StrOpt(
            "on_failure",
            default="place",
            choices=["place", "refuse"],
            help="Whether a VM is placed without Berth or refused, when Berth gives no usable answer.",
        ),
    ],
    group="berth",
)

RETRY_DELAY_SECONDS = 0.5
MAX_HOST_SUBSET_SIZE = 100
MAX_REASON_LENGTH = 200

# The fields that Berth reads, by Nova object type. No other field is sent: Destination.cell contains the passwords of
# the cell's database and message queue, and any tenant can set RequestSpec.scheduler_hints.
SENT_FIELDS = {
    "RequestSpec": (
        "id",
        "instance_uuid",
        "project_id",
        "user_id",
        "availability_zone",
        "num_instances",
        "flavor",
        "image",
        "ignore_hosts",
        "force_hosts",
        "requested_destination",
        "request_level_params",
        "instance_group",
    ),
    "Flavor": ("name", "vcpus", "memory_mb", "extra_specs"),
    "ImageMeta": ("properties",),
    "ImageMetaProps": ("img_hv_type", "traits_required"),
    "Destination": ("host", "aggregates", "forbidden_aggregates"),
    "RequestLevelParams": ("root_required", "root_forbidden"),
    "InstanceGroup": ("uuid", "policy", "policies", "members", "hosts", "_rules"),
}


class BerthError(Exception):
    """An error whose message contains no secret, and is therefore safe to log."""


class TransientError(BerthError):
    """An error after which a retry, which may reach another replica, can succeed."""


def _to_json(value: Any) -> Any:
    """The `default` hook of json.dumps: converts sets, and wraps Nova objects as Nova's RPC serializer does."""
    if isinstance(value, (set, frozenset)):
        return sorted(value)
    return {"nova_object.data": {name: getattr(value, name) for name in SENT_FIELDS[value.obj_name()] if name in value}}


def _infer_intent(spec: Any) -> dict[str, str]:
    """Returns `intent`, and `source` for a move. `spec` does not distinguish moves, so this reads the Instance."""
    destination = spec.requested_destination
    # Nova sets destination.cell for every existing VM, although to None for some cross-cell moves.
    if destination is None or "cell" not in destination:
        return {"intent": "create"}
    admin_context = context.get_admin_context()
    cell = objects.InstanceMapping.get_by_instance_uuid(admin_context, spec.instance_uuid).cell_mapping
    with context.target_cell(admin_context, cell) as cell_context:
        vm = objects.Instance.get_by_uuid(cell_context, spec.instance_uuid, expected_attrs=[])
    if vm.task_state == "unshelving" or not vm.host:
        return {"intent": "unshelve"}
    # An evacuation also has the task state "rebuilding", but its current host is in ignore_hosts.
    if vm.task_state == "rebuilding" and vm.host not in (spec.ignore_hosts or []):
        return {"intent": "rebuild"}
    # Any other task state is resize_prep, or has just been reset. "resize" is a safe default: it gets no failover slot.
    intent = {"rebuilding": "evacuate", "migrating": "live_migration"}.get(vm.task_state, "resize")
    return {"intent": intent, "source": vm.host}


def _read_tokens(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            tokens = [line.strip() for line in file if line.strip()]
    except OSError as error:
        raise BerthError(f"token_file {path} cannot be read: {error.strerror}") from None
    if not tokens:
        raise BerthError(f"token_file {path} is empty")
    if not all(token.isascii() and token.isprintable() for token in tokens):
        raise BerthError(f"token_file {path} must hold only ASCII tokens, one a line; save it as UTF-8")
    return tokens


class BerthClient:
    """Uses http.client, which follows no redirect and uses no proxy, so that only Berth receives the token."""

    def __init__(self) -> None:
        url_match = re.fullmatch(
            r"(https?)://((?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d{1,5})?)(/[\w./~%-]*)?", CONF.berth.url or ""
        )
        if not url_match:
            # The message omits the value, which may contain a password.
            raise BerthError("[berth] url must be like http://berth.berth.svc:8080; the token goes into token_file")
        scheme, self.address, base_path = url_match[1], url_match[2], (url_match[3] or "").rstrip("/")
        self.path = base_path if base_path.endswith("/scheduler") else f"{base_path}/scheduler"
        try:
            self.tls_context = ssl.create_default_context(cafile=CONF.berth.ca_file) if scheme == "https" else None
        except OSError as error:
            raise BerthError(f"[berth] ca_file {CONF.berth.ca_file} cannot be used: {error.strerror}") from None

    def request_hosts(self, payload: dict[str, Any]) -> list[str]:
        """Returns the allowed hosts, best first. A retry is safe, because a VM's new hold replaces its previous one."""
        body = json.dumps(payload, default=_to_json, separators=(",", ":")).encode()
        for _ in range(CONF.berth.retries):
            with contextlib.suppress(TransientError):
                return self._attempt_request(body)
            time.sleep(RETRY_DELAY_SECONDS)
        return self._attempt_request(body)

    def _attempt_request(self, body: bytes) -> list[str]:
        # During a rotation, token_file may contain a new token that Berth does not accept yet, so each is tried.
        for token in _read_tokens(CONF.berth.token_file) if CONF.berth.token_file else [""]:
            status, response_body = self._send_post(body, token)
            if status != 401:
                break
        try:
            response = dict(json.loads(response_body))
        except (TypeError, ValueError):
            response = {}
        if status != 200:
            # Berth's errors never quote the request, but those of a gateway in front of it might quote the token.
            reason = str(response.get("error", "no reason"))
            reason = " ".join((reason.replace(token, "***") if token else reason).split())[:MAX_REASON_LENGTH]
            error_class = TransientError if status >= 500 or status in (408, 429) else BerthError
            raise error_class(f"it answered {status} ({reason})")
        hosts = response.get("hosts")
        if not isinstance(hosts, list) or not all(isinstance(host, str) for host in hosts):
            raise BerthError("its answer is not a list of hosts; check [berth] url")
        return hosts

    def _send_post(self, body: bytes, token: str) -> tuple[int, bytes]:
        """Opens a new connection for each request, so that a retry can reach another replica than the failed one."""
        headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {token}"} if token else {})}
        address, timeout = self.address, CONF.berth.timeout
        try:
            with contextlib.closing(
                http.client.HTTPSConnection(address, timeout=timeout, context=self.tls_context)
                if self.tls_context
                else http.client.HTTPConnection(address, timeout=timeout)
            ) as connection:
                connection.request("POST", self.path, body, headers)
                response = connection.getresponse()
                return response.status, response.read()
        except OSError as error:
            raise TransientError(f"the call failed ({error})") from None
        except http.client.HTTPException as error:
            raise TransientError(f"the call failed ({type(error).__name__})") from None


@dataclasses.dataclass
class RequestState:
    """The state of one RequestSpec. Nova filters once for each VM of a batch, and then once more for alternates."""

    last_instance_uuid: str | None = None
    failure_reason: str | None = None
    # Each host's index in Berth's last response. Empty if there was no usable response.
    host_ranks: dict[str, int] = dataclasses.field(default_factory=dict)


def _get_request_state(spec: Any) -> RequestState:
    request_state: RequestState = vars(spec).setdefault("_berth_request_state", RequestState())
    return request_state


class BerthWeigher(weights.BaseHostWeigher):
    """Sorts the hosts into the order of Berth's response. Without a response, it has no effect."""

    def weight_multiplier(self, host_state: Any) -> float:
        # Nova normalizes each weigher's results to the range from 0 to 1. A difference of one rank among thousands must
        # still outweigh all other weighers, whose multipliers reach 1e6, and whose weights Berth has already counted.
        return 1e18

    def _weigh_object(self, host_state: Any, spec: Any) -> int:
        host_ranks = _get_request_state(spec).host_ranks
        return -host_ranks.get(host_state.host, len(host_ranks))


class BerthFilter(filters.BaseHostFilter):
    """Keeps the hosts that Berth allows. It fails at startup unless Nova is configured to claim Berth's first host."""

    RUN_ON_REBUILD = True

    def __init__(self) -> None:
        super().__init__()
        options = CONF.filter_scheduler
        self.weight_handler = weights.HostWeightHandler()
        weigher_classes = self.weight_handler.get_matching_classes(options.weight_classes)
        if BerthWeigher not in weigher_classes:
            raise BerthError(
                "add berth_nova.BerthWeigher to [filter_scheduler] weight_classes; "
                f"the value is {','.join(options.weight_classes)!r}"
            )
        if options.enabled_filters.index(type(self).__name__) != len(options.enabled_filters) - 1:
            raise BerthError(
                "put BerthFilter last in [filter_scheduler] enabled_filters, and only there; "
                f"the value is {','.join(options.enabled_filters)!r}"
            )
        if options.host_subset_size > MAX_HOST_SUBSET_SIZE:
            raise BerthError(
                f"lower [filter_scheduler] host_subset_size to {MAX_HOST_SUBSET_SIZE} or less; "
                f"the value is {options.host_subset_size}"
            )
        self.nova_weighers = [weigher() for weigher in weigher_classes if weigher is not BerthWeigher]
        self.client = BerthClient()
        # oslo.config validates an option when it is first read. dict() reads them all now, and not during a request.
        self.places_on_failure = dict(CONF.berth)["on_failure"] == "place"

    def filter_all(self, host_states: Iterable[Any], spec: Any) -> list[Any]:
        # In a batch, host_states is the previous result of this method, which may repeat its first host.
        offered_hosts = list(dict.fromkeys(host_states))
        hypervisors = [state for state in offered_hosts if state.hypervisor_type != "ironic"]
        if not hypervisors:
            return offered_hosts
        request_state = _get_request_state(spec)
        is_for_alternates = request_state.last_instance_uuid == spec.instance_uuid
        request_state.last_instance_uuid, request_state.host_ranks = spec.instance_uuid, {}
        # After a failure, the remaining VMs of a batch send no request, because each could wait for all the timeouts.
        if not request_state.failure_reason:
            try:
                hosts = self.client.request_hosts(self._build_payload(hypervisors, spec, is_for_alternates))
                request_state.host_ranks = {host: rank for rank, host in enumerate(hosts)}
            except Exception as error:
                # Another library's message could quote a database URL or a header, so only its type is logged.
                is_loggable = isinstance(error, BerthError)
                request_state.failure_reason = str(error) if is_loggable else f"the plugin met {type(error).__name__}"
            # Log outside the except clause, in which oslo.log would append the exception's message to the line.
            if request_state.failure_reason:
                self._log_failure(request_state.failure_reason, spec.instance_uuid, is_for_alternates)
        if request_state.failure_reason:
            return offered_hosts if self.places_on_failure else []

        ranks = request_state.host_ranks
        allowed_hosts = [state for state in hypervisors if state.host in ranks]
        allowed_hosts.sort(key=lambda state: ranks[state.host])
        ironic_nodes = [state for state in offered_hosts if state.hypervisor_type == "ironic"]
        # Nova chooses at random among the first host_subset_size hosts, but Berth's hold is on the first. Repeating it
        # forces that choice, while the option still applies to bare metal and to requests without a usable response.
        repeat_count: int = 0 if is_for_alternates else CONF.filter_scheduler.host_subset_size - 1
        return allowed_hosts[:1] * repeat_count + allowed_hosts + ironic_nodes

    def _build_payload(self, host_states: list[Any], spec: Any, is_for_alternates: bool) -> dict[str, Any]:
        nova_weights: dict[str, float] = {}
        hosts_by_cell: dict[str, list[str]] = {}
        for weighed_host in self.weight_handler.get_weighed_objects(self.nova_weighers, host_states, spec):
            state = weighed_host.obj
            # Berth schedules hosts, not compute nodes. A host with several nodes is sent once, with its highest weight.
            if state.host not in nova_weights:
                nova_weights[state.host] = weighed_host.weight
                hosts_by_cell.setdefault(state.cell_uuid, []).append(state.host)
        return {
            "spec": spec,
            "hosts": [{"host": host} for host in nova_weights],
            "weights": nova_weights,
            "cells": hosts_by_cell,
            **_infer_intent(spec),
            "for_alternates": is_for_alternates,
        }

    def _log_failure(self, reason: str, instance_uuid: str, is_for_alternates: bool) -> None:
        if is_for_alternates:
            outcome = "keeps its host, " + (
                "with unchecked alternates" if self.places_on_failure else "without alternates"
            )
        else:
            outcome = "is placed without regard to reservations" if self.places_on_failure else "is refused"
        address = self.client.address
        LOG.error("No usable answer from Berth at %s: %s. VM %s %s.", address, reason, instance_uuid, outcome)
