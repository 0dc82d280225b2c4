"""The rules of DUCC's files, and how their pools meet a cluster."""

import random

import pytest

import slotwise
from slotwise import InputError
from slotwise.inputs.cluster_file import read_cluster_file

BASE = "Nodepool top { }\nClass normal { policy = FAIR_SHARE; nodepool = top; default = true }\n"
SUBPOOL = "Nodepool sub { parent = top; nodefile = sub.nodes }\n"
PATTERN_POOL = "Nodepool sub { parent = top; nodefile = sub.regex }\n"
ONLY_3 = "User zed { }\n"
ONLY_2013 = "Class old\n{ parent normal }\n"


@pytest.fixture
def write(tmp_path):
    """Writes ducc.classes, and other files beside it: `sub_nodes` is sub.nodes."""

    def files(text, **others):
        for name, content in ({"ducc_classes": text, "ducc_nodes": ""} | others).items():
            (tmp_path / name.replace("_", ".")).write_text(content)
        return tmp_path / "ducc.classes"

    return files


@pytest.fixture
def bind(write, tmp_path):
    def to_hosts(hosts, text, **others):
        path = write(text, **others, site_toml=f'[nodes.all]\nnames = "{hosts}"\ncpus = 4\nmemory = "8G"')
        file = read_cluster_file(tmp_path / "site.toml", classes=path)
        return {pool.name: sorted(pool.nodes) for pool in file.cluster(None).sharing.pools}, file.notices

    return to_hosts


def named(path, **arguments):
    return {each.name: each for each in slotwise.classes(path, **arguments).sharing.classes}


@pytest.mark.parametrize(
    ("text", "grammar"),
    [
        ("Class a normal { weight = 7 priority = 3 }", "2013"),
        ("Class a normal\n{ weight 7; priority 3 }", "2013"),
        ("Class a { default = false weight = 7 parent = normal priority = 3 }", "2013"),
        ("Class a normal { weight = 7, ; priority = 3 # soon\n}", "3.0"),
        ("Class a{parent=normal;;weight=+7;priority=03};", "3.0"),
        ("Class a normal { weight 7; priority 3 }\nUser ann\n{ anything = goes }", "3.0"),
        ("Class b normal { children = a; weight = 7 }\nClass a { priority = 3 }", "3.0"),
    ],
)
def test_spellings_of_one_class(write, text, grammar):
    path = write(BASE + text)
    assert slotwise.classes(path).grammar == grammar
    assert (named(path)["a"].weight, named(path)["a"].priority) == (7, 3)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("Class a a { policy = RESERVE; nodepool = top }", 3, "cycle: a > a"),
        ("Nodepool a { parent b }\nNodepool b { parent a }\n" + ONLY_2013, 4, "cycle"),
        ("Class a normal { priority = high }", 3, "whole number"),
        ("Class a normal { weight = -1 }", 3, "0 or more"),
        ("Class a normal { weight = 1.5 }", 3, "whole number"),
        ("Class a normal { weight = 99999999999 }", 3, "whole number"),
        ("Class a normal { cap = half }", 3, "percentage"),
        ("Class a normal { prediction-fudge = 1s }", 3, "whole number"),
        ("Class a normal { abstract = perhaps }", 3, "true or false"),
        ("Class a normal { debug = nosuch }", 3, "no usable class nosuch"),
        ("Class a normal { debug = b }\nClass b normal { abstract = true }", 3, "no usable class b"),
        ("User ann { max-allotment = lots }", 3, "whole number"),
        ("Class a normal { weight = 1\nClass b normal { }", 3, "closing }"),
        ("Class a normal {", 3, "closing }"),
        ("User ann { max-allotment = 1", 3, "closing }"),
        ("}", 3, "expected Nodepool, Class or User"),
        ("class a normal { }", 3, "not 'class'"),
        ("Class", 3, "needs a name"),
        ("Class a normal { wieght = 1 }\n" + ONLY_3, 3, "did you mean weight"),
        ("Class a normal { parent = normal }", 3, "set twice"),
        ("Class a normal { policy = RESERVE; max-processes = 1 }", 3, "a is RESERVE"),
        ("Class a { policy = RESERVE; abstract = true }", 3, "nodepool is missing"),
        ("Class a normal { abstract = true; default = true }", 3, "cannot be a default"),
        ("Class a normal { } # why", 3, "line of its own"),
        ("Class a { parent = normal # why\n}", 3, "line of its own"),
        ("Nodepool sub top { }", 3, "does not inherit"),
        ("Nodepool sub { domain = x }", 3, "only the first pool"),
        (SUBPOOL, 3, "no file"),
        (ONLY_2013 + "Class a normal { nodepool = nosuch }", 5, "no nodepool nosuch"),
        (ONLY_2013 + ONLY_3, 3, "fails too, at line 5: User is unknown"),
    ],
)
def test_faults_are_refused_with_their_line(write, text, line, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        slotwise.classes(write(BASE + text))
    assert (refusal.value.path.name, refusal.value.line) == ("ducc.classes", line)


def test_false_means_false(write):
    classes = named(write(BASE + ONLY_3 + "Class a normal { default = false; abstract = FALSE }"))
    assert {name: each.default for name, each in classes.items()} == {"normal": True, "a": False}


def test_an_abstract_class_may_name_a_pool_that_its_heirs_replace(write):
    text = "Class base normal { abstract = true; nodepool = none }\nClass a base { nodepool = top }"
    assert list(named(write(BASE + text))) == ["normal", "a"]


@pytest.mark.parametrize(
    ("keys", "quantum", "cap", "share"),
    [
        ("cap = 3", "", {"memory": 3072}, 0),
        ("cap = 3", "share-quantum = 15", {"memory": 46080}, 0),
        ("cap = 0", "", {}, 0),
        ("cap = 25%", "", {}, 0.25),
        ("cap = 3; policy = RESERVE; default = true; priority = 1", "", {"nodes": 3}, 0),
    ],
)
def test_caps(write, keys, quantum, cap, share):
    found = named(write(BASE.replace("{ }", f"{{ {quantum} }}") + f"Class a normal {{ {keys} }}"))["a"]
    assert (found.cap, found.cap_share) == (cap, share)


def test_the_registry_replaces_a_user_and_keys_without_effect_are_named(write):
    text = BASE + "Class a normal { use-prediction = false }\nUser ann { max-allotment = 1 }"
    registry = "User ann { max_allotment.a = 2 }\nUser bob { max-allotment.a = 3 }"
    found = slotwise.classes(write(text, ducc_users=registry))
    assert found.sharing.allotments == {"bob": 3072}
    assert found.no_effect == {"use-prediction": ["a"], "max_allotment.a": ["ann"]}


def test_a_file_as_windows_saves_it(write):
    path = write(BASE)
    clean = slotwise.classes(path)
    path.write_bytes(b"\xef\xbb\xbf# caf\xe9\r\n" + BASE.replace("\n", "\r\n").encode())
    assert slotwise.classes(path) == clean
    path.write_text(BASE, encoding="utf-16")
    with pytest.raises(InputError, match="UTF-8"):
        slotwise.classes(path)


def test_the_master_list_may_be_absent(write):
    path = write(BASE + ONLY_3)
    path.with_name("ducc.nodes").unlink()
    assert "DUCC 3.0 needs one" in slotwise.classes(path).notices[0]


@pytest.mark.parametrize("grammar", [ONLY_3, ONLY_2013])
@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"ducc_nodes": "a.lab", "sub_nodes": "a"}, "already listed"),
        ({"ducc_nodes": "import more.nodes", "more_nodes": "a", "sub_nodes": "a"}, "already listed"),
        ({"sub_nodes": "a\na"}, "already listed"),
        ({"sub_nodes": "import more.nodes", "more_nodes": "import more.nodes"}, "read twice"),
        ({"sub_nodes": "import"}, "expected a file"),
        ({"sub_nodes": "import ."}, "no file"),
    ],
)
def test_faults_in_node_files(write, grammar, files, cause):
    with pytest.raises(InputError, match=cause):
        slotwise.classes(write(BASE + SUBPOOL + grammar, **files))


def test_nesting_is_limited(write):
    chain = "".join(f"Class c{n} c{n + 1} {{ }}\n" for n in range(200))
    with pytest.raises(InputError, match="100 deep"):
        slotwise.classes(write(BASE + chain + "Class c200 normal { }"))
    imports = {f"n{n}": f"import n{n + 1}" for n in range(200)}
    with pytest.raises(InputError, match="100 deep"):
        slotwise.classes(write(BASE + SUBPOOL, sub_nodes="import n0", **imports))


def test_hosts_match_with_or_without_their_domain(bind):
    pools, notices = bind(
        "a.lab,b,c.x,c.y,domain1,e", BASE + SUBPOOL, sub_nodes="A\nb.lab\nc.y\ndomain1\ngone"
    )
    assert pools == {"top": ["c.x", "e"], "sub": ["a.lab", "b", "c.y", "domain1"]}
    assert notices == ("Node files list hosts that the cluster lacks: gone.",)


def test_a_domain_picks_among_namesakes(bind):
    assert bind("c.x,c.y", BASE.replace("{ }", "{ domain y }") + SUBPOOL, sub_nodes="c")[0]["sub"] == ["c.y"]
    assert bind("c.x,c.y", BASE + SUBPOOL + ONLY_2013, sub_nodes="domain x\nc")[0]["sub"] == ["c.x"]


@pytest.mark.parametrize(
    "pattern", ["g[0-9]+ # cards\n|none", r"\Qg\E\p{Digit}+", r"(?!xg)(?<n>g[\p{Digit}]+)"]
)
def test_a_pattern_matches_whole_names_and_comes_before_lists(bind, pattern):
    pools, _ = bind("g1,g22.lab,g3x,xg4", BASE + PATTERN_POOL, sub_regex=pattern, ducc_nodes="g1")
    assert pools == {"top": ["g3x", "xg4"], "sub": ["g1", "g22.lab"]}


def test_two_patterns_may_not_claim_one_node(bind):
    with pytest.raises(InputError, match="g1 is already in nodepool sub"):
        bind("g1", BASE + PATTERN_POOL + "Nodepool b { nodefile b.regex }", sub_regex="g.", b_regex=".1")


def test_a_slow_pattern_is_stopped(bind, monkeypatch):
    monkeypatch.setattr("slotwise.formats.config_files.SECONDS_ALLOWED", 0.2)
    with pytest.raises(InputError, match=r"sub\.regex: the pattern is not done"):
        bind("a" * 60, BASE + PATTERN_POOL, sub_regex="(a+)+b")


def test_a_class_without_nodes_is_a_notice(bind):
    text = BASE + SUBPOOL + "Class fixed { policy = FIXED_SHARE; nodepool = top; default = true }"
    assert bind("a", text, sub_nodes="a")[1] == (
        "These classes have no nodes, so their jobs cannot run: fixed.",
    )


def test_on_a_count_of_cpus_every_class_has_the_whole_machine(write):
    file = read_cluster_file(
        None, classes=write(BASE + SUBPOOL + "Class a normal { nodepool sub }", sub_nodes="a")
    )
    sharing = file.cluster(16).sharing
    assert (sharing.pools, [each.nodepool for each in sharing.classes]) == ((), ["", ""])
    assert "every class may use all of it" in file.notices[0]


def test_damaged_files_resolve_or_are_refused(write):
    text = BASE + SUBPOOL + "Class a normal { cap = 5% ; users = x , y }\nUser x { max-allotment = 4 }"
    words, chance, outcomes = text.replace("\n", " \n ").split(" "), random.Random(1), set()
    for _ in range(400):
        damaged = list(words)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(damaged))
            damaged[at : at + chance.randint(0, 2)] = chance.sample([*words, "#"], chance.randint(0, 1))
        try:
            outcomes.add(slotwise.classes(write(" ".join(damaged), sub_nodes="n")).grammar)
        except InputError as error:
            outcomes.add("refused" if error.line else str(error))
    assert outcomes == {"3.0", "refused"}


def test_a_replay_hears_of_what_was_not_read(write):
    assert read_cluster_file(None, classes=write("")).notices == ("ducc.classes defines no classes.",)
    (notice,) = read_cluster_file(None, classes=write(BASE + ONLY_2013, ducc_users=ONLY_3)).notices
    assert "ducc.users is not read" in notice
