"""The templates behind `use CATEGORY : NAME(ARGUMENTS)`.

Three of them bear on slots. The others are only known by name, since a wrong name stops the startd.
"""

import re
from collections.abc import Iterator
from typing import Final

from slotwise.formats.config_files import Place
from slotwise.htcondor.classad import split_list
from slotwise.htcondor.config.macros import Macros, quoted
from slotwise.htcondor.config.versions import HOW_TO_STATE, NEWEST, spell_version

_NAMES: Final = {
    "feature": """
        adstash assignaccountinggroup childcollector commoncloudattributesaws commoncloudattributesgoogle
        continuouscronhook ganglia gpus gpusmonitor hpc_annex jobshaveinstanceids krb monitor oauth
        oneshotcronhook partitionableslot pelicancache periodiccronhook policy_expr_fragments remote_config
        remote_runtime_config scheddcroncontinuous scheddcrononeshot scheddcronperiodic scheddusermapfile
        setjobattrfromusermap startdcroncontinuous startdcrononeshot startdcronperiodic staticslots
        testingmode_policy_values uwcs_desktop_policy_values""",
    "policy": """
        always_run_jobs desktop hold_if_cpus_exceeded hold_if_disk_exceeded hold_if_memory_exceeded
        hold_if_runtime_exceeds limit_job_runtimes onlyregisteredcheckpointdestinations preempt_if
        preempt_if_cpus_exceeded preempt_if_disk_exceeded preempt_if_memory_exceeded
        preempt_if_runtime_exceeds startd_publish_cpususage uwcs_desktop want_hold_if""",
    "role": """
        centralmanager execute get_htcondor_central_manager get_htcondor_execute get_htcondor_submit
        personal submit""",
    "security": """
        fips get_htcondor_idtokens host_based recommended_v9_0 strong user_based with_authentication""",
    "experimental": "collectornode had hadfixedport hadreplication hadsharedport",
    "upgrade": "discard discard_vmware discardif discardifx discardx",
}
_ADDED: Final = {
    (23, 10): """
        security:recommended security:recommended_v24_0 feature:policy_hours_to_start policy:desktop_hours
        policy:desktop_idle""",
    (24, 1): "feature:defaultcheckpointdestination",
    (24, 13): "feature:pelicanretrypolicy",
    (25, 8): "feature:assignprojectname feature:librarian feature:metricd",
}
"""Those after 23.9, by the first version that may have them."""
_SINCE: Final = {name: version for version, names in _ADDED.items() for name in names.split()}


def look_up_template(category: str, name: str, macros: Macros) -> bool:
    """Whether the startd has it, or without a name, its category. A recent one is noted in the macros."""
    if since := _SINCE.get(f"{category}:{name}".lower()):
        macros.has_recent_syntax = True
        return macros.release.version >= since
    names = _NAMES.get(category.lower(), "").split()
    return name.lower() in names if name else bool(names)


def template_settings(category: str, uses: str, macros: Macros, place: Place) -> Iterator[tuple[str, str]]:
    """The macros that a `use` line defines. Raises ValueError for a template that the startd lacks."""
    is_later = macros.release.version[:2] > NEWEST[:2]
    if not (is_later or category.lower() in _NAMES):
        raise ValueError(f"{quoted(category)} is no category of templates; choose from {', '.join(_NAMES)}")
    for name, arguments in _calls(uses):
        is_known = look_up_template(category, name, macros)
        if is_known:
            yield from _settings(name.lower(), split_list(arguments, ",")).items()
        elif is_later:
            notice = f"Slotwise does not know the template {category}:{name}, so what it sets is missing"
            macros.notice(place, notice)
        else:
            raise ValueError(f"{macros.release} has no template {category}:{name}; {_advice(category, name)}")


def _settings(name: str, arguments: list[str]) -> dict[str, str]:
    number, *rest = arguments or ["1"]
    if name == "partitionableslot":
        return _slot_type(number, "1", rest or ["100%"], "true")
    if name == "staticslots":
        return _slot_type(number, rest[0] if rest else "$(NUM_CPUS)", rest[1:], "false")
    if name == "gpus":
        return {"MACHINE_RESOURCE_INVENTORY_GPUs": "condor_gpu_discovery"}
    return {}


def _slot_type(number: str, count: str, items: list[str], partitionable: str) -> dict[str, str]:
    return {
        f"NUM_SLOTS_TYPE_{number}": count,
        f"SLOT_TYPE_{number}": ", ".join(items),
        f"SLOT_TYPE_{number}_PARTITIONABLE": partitionable,
    }


def _calls(uses: str) -> Iterator[tuple[str, str]]:
    """Each name, with what stands in the parentheses after it."""
    name, start, depth = "", 0, 0
    for token in re.finditer(r"[()]|[^\s,()]+", uses):
        if token[0] == "(":
            start, depth = start if depth else token.end(), depth + 1
        elif token[0] == ")" and depth:
            depth -= 1
            if not depth:
                yield name or "()", uses[start : token.start()]
                name = ""
        elif not depth:
            if name:
                yield name, ""
            name = token[0]
    if depth:
        raise ValueError("a parenthesis is not closed")
    if name:
        yield name, ""


def _advice(category: str, name: str) -> str:
    from difflib import get_close_matches

    if since := _SINCE.get(f"{category}:{name}".lower()):
        return f"it came with {spell_version(since)} or later"
    added = [each.partition(":")[2] for each in _SINCE if each.startswith(category.lower())]
    if near := get_close_matches(name.lower(), [*_NAMES[category.lower()].split(), *added], n=1):
        return f"did you mean {near[0]}?"
    return f"if one after {spell_version(NEWEST)} has, {HOW_TO_STATE}"
