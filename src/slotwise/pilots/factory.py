"""The factory's decisions, a step at a time. It has no thread or clock of its own: see `running`."""

from typing import Final

from msgspec.structs import replace

from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import PilotSettings, Site
from slotwise.pilots import limits
from slotwise.pilots.calls import LONGEST_ERROR, World
from slotwise.pilots.customer import Customer
from slotwise.pilots.facts import Pilot, Plan, SiteView, Situation
from slotwise.pilots.ledger import Ledger, Record
from slotwise.pilots.rules import RULES
from slotwise.pilots.steward import MOMENT, Steward
from slotwise.queue.requests import Survey
from slotwise.queue.supply import Supply


class Factory:
    def __init__(self, settings: PilotSettings, ledger: Ledger, customer: Customer, world: World) -> None:
        self.table: Final = settings.pilots
        self.ledger: Final = ledger
        self.stewards: Final[dict[str, Steward]] = {}
        """By the prefix of their tags."""
        self.supply: Supply | None = None
        """None while the demand is not known."""
        self.trouble = ""
        self.reasons: dict[str, str] = {}
        self.deeds: list[str] = []
        """The reasons for what the last step did."""
        self.unfit: dict[int, str] = {}
        """By a need's index."""
        self._customer: Final = customer
        self._world: Final = world
        self._news = Survey()
        self._known_since = 0.0
        self._waiting_since: float | None = None
        self.use_sites(settings.sites)

    def use_sites(self, sites: dict[str, Site]) -> None:
        """All others in the ledger are cleared of pilots."""
        wanted = [self.ledger.enrol(name, site) for name, site in sites.items()]
        for prefix in self.ledger.entries.accounts:
            if prefix not in self.stewards:
                steward = Steward(self.ledger, prefix, self._world, self._customer, self.table.idle_timeout)
                self.stewards[prefix] = steward
            self.stewards[prefix].roll.is_leaving = prefix not in wanted

    def step(self, now: float) -> None:
        self._hear(now)
        if self.supply is not None:
            self._plan(self.supply, now)
        self._act(now)

    def begin_to_pause(self, now: float) -> None:
        """Idle pilots are let go first, so that none is cancelled just as it gets a task."""
        idle = [each.tag for each in self.pilots() if each.member and each.member.idle_since is not None]
        self._news = replace(self._news, retire=idle)
        self._hear(now)

    def step_to_pause(self, now: float) -> bool:
        """Cancel those that have no work, and leave the rest to the next factory. True once that is done."""
        self._hear(now)
        for steward in self.stewards.values():
            for record in list(steward.roll.pilots.values()):
                if record.tag not in steward.roll.members:
                    steward.roll.dismiss(record, "the factory stopped", only_if_queued=self.supply is None)
        self._act(now)
        records = (each for steward in self.stewards.values() for each in steward.roll.pilots.values())
        return all(_is_settled(each) for each in records if each.dismissal)

    def step_to_stop(self, now: float) -> bool:
        """Cancel all, and clean the sites. True once nothing is left."""
        for steward in self.stewards.values():
            steward.roll.is_leaving = True
            steward.roll.members = {}
            steward.line.hear(now)
            steward.roll.pass_time(now)
        self._act(now)
        return not any(each.account.is_used for each in self.stewards.values())

    def pilots(self) -> list[Pilot]:
        rolls = (steward.roll for steward in self.stewards.values())
        return [roll.as_pilot(record) for roll in rolls for record in roll.pilots.values()]

    def _hear(self, now: float) -> None:
        for steward in self.stewards.values():
            steward.line.hear(now)
        self._survey(now)
        for steward in self.stewards.values():
            if self.supply is not None:
                steward.roll.untold.clear()
                steward.roll.hear_customer(self.supply, self._known_since, now)
            steward.roll.pass_time(now)

    def _survey(self, now: float) -> None:
        ended = sorted(tag for steward in self.stewards.values() for tag in steward.roll.untold)
        if self.supply is None:
            self._known_since = now
        try:
            self.supply = self._customer.survey(replace(self._news, ended=ended), self.pilots())
            self.trouble, self._news = "", replace(self._news, retire=[])
        except (InputError, UnreachableError) as error:
            self.supply, self.trouble = None, f"The demand is not known: {error}"

    def _act(self, now: float) -> None:
        for prefix, steward in list(self.stewards.items()):
            steward.act(now)
            is_clear = steward.roll.is_leaving and not (steward.account.is_used or steward.line.call)
            if is_clear and not steward.line.has_recent_calls(now):
                del self.stewards[prefix], self.ledger.entries.accounts[prefix]
        try:
            self.ledger.save()
        except OSError as error:
            self.trouble = f"Cannot write the ledger in {self.ledger.folder}: {error.strerror}"

    def _plan(self, supply: Supply, now: float) -> None:
        stewards = {each.account.name: each for each in self.stewards.values() if not each.roll.is_leaving}
        has_demand = bool(supply.needs)
        open_sites = [each for each in stewards.values() if has_demand and each.account.settings.max_pilots]
        is_early = self._is_early([each.prepare(now) for each in open_sites], now)
        situation = self._situation(supply, list(stewards.values()), now)
        plan = limits.enforce(situation, RULES[self.table.rule](situation))
        for order in [] if is_early else plan.submit:
            stewards[order.site].accept(order, now)
        self._withdraw(plan)
        going = {*plan.cancel, *plan.retire}
        acting = {each.site for each in plan.submit if not is_early}
        acting.update(view.name for view in situation.sites if any(each.tag in going for each in view.pilots))
        self.deeds = [f"{name}: {why}" for name, why in plan.reasons.items() if name in acting]
        self.reasons = {name: self._reason(each, plan, has_demand, now) for name, each in stewards.items()}
        is_known = all(each.extent or each.account.health.trouble() for each in open_sites)
        self.unfit = self._unfit(situation, plan, open_sites) if is_known else {}
        if is_known and not (is_early or plan.submit or self.pilots()):  # as when the budget is spent
            held_back = " ".join(f"{name}: {why}" for name, why in self.reasons.items()).rstrip(".")
            self.unfit = dict.fromkeys(range(len(supply.needs)), held_back[:LONGEST_ERROR]) | self.unfit
        by_job = {job: why for index, why in self.unfit.items() for job in supply.needs[index].jobs}
        coming = {name: count for name, each in stewards.items() if (count := each.account.coming())}
        waits = ", ".join(f"{count:,} at {name}" for name, count in coming.items())
        self._news = Survey(
            plan.retire,
            unfit=by_job,
            trouble=waits and f"waits for a pilot; queued or starting: {waits}",
            has_one_host=not coming or sum(map(_most_hosts, stewards.values())) < 2,
        )

    def _is_early(self, are_learning: list[bool], now: float) -> bool:
        """Otherwise all the work would go to the site that answers first."""
        if not any(are_learning):
            self._waiting_since = None
            return False
        self._waiting_since = self._waiting_since or now
        return now < self._waiting_since + MOMENT

    def _withdraw(self, plan: Plan) -> None:
        for roll in (steward.roll for steward in self.stewards.values()):
            for tag in roll.pilots.keys() & plan.cancel:
                roll.dismiss(roll.pilots[tag], "the rule has no use for it", only_if_queued=True)
            for tag in () if self._customer.pilots_join else roll.pilots.keys() & plan.retire:
                roll.dismiss(roll.pilots[tag], "the rule has no use for it")

    def _situation(self, supply: Supply, stewards: list[Steward], now: float) -> Situation:
        """Pilots at sites that the rule is not shown count against the limits all the same."""
        table, pilots = self.table, self.pilots()
        views = [view for each in stewards if (view := self._view(each, pilots, now))]
        if table.max_pilots is not None:
            unshown = len(pilots) - sum(len(view.pilots) for view in views)
            table = replace(table, max_pilots=max(table.max_pilots - unshown, 0))
        left = limits.budget(table.max_core_hours, pilots, sum(self.ledger.entries.spent.values()))
        joins = self._customer.pilots_join
        return Situation(now, table, supply.needs, views, supply.local, left, joins)

    def _view(self, steward: Steward, pilots: list[Pilot], now: float) -> SiteView | None:
        account, roll, site = steward.account, steward.roll, steward.account.settings
        largest = steward.extent.largest if steward.extent else account.largest
        if largest is None:
            return None
        namesakes = [each for each in pilots if each.site == account.name]
        room = limits.room(site, namesakes, self.table, len(pilots))
        spent = self.ledger.entries.spent
        budget = limits.budget(site.max_core_hours, namesakes, spent.get(account.name, 0))
        in_all = limits.budget(self.table.max_core_hours, pilots, sum(spent.values()))
        cost = max(map(limits.core_seconds, namesakes), default=0)
        roll.is_full = not room or any(left is not None and left < cost for left in (budget, in_all))
        return SiteView(
            account.name,
            site,
            largest,
            steward.extent.cpus if steward.extent else site.size or largest.cpus,
            steward.holes(now),
            [each for each in namesakes if each.tag in roll.pilots],
            [roll.as_pilot(each) for each in account.past],
            min(steward.room(now)[0], roll.at_once(room)),
            budget,
        )

    def _reason(self, steward: Steward, plan: Plan, has_demand: bool, now: float) -> str:
        said = plan.reasons.get(steward.account.name, "" if has_demand else "No pilot is needed.")
        return f"{said} {steward.room(now)[1] * has_demand}".strip()

    def _unfit(self, situation: Situation, plan: Plan, stewards: list[Steward]) -> dict[int, str]:
        """With the needs that only a failing site could serve."""
        failing = {each.account.name: why for each in stewards if (why := each.account.health.trouble())}
        if not failing:
            return plan.unfit
        why = "; ".join(f"the site {name} is failing: {error}" for name, error in failing.items())
        why += ". See `slotwise pilots status`"
        working = [each for each in situation.sites if each.name not in failing and each.settings.max_pilots]
        rest = RULES[self.table.rule](replace(situation, sites=working)).unfit if working else None
        stranded = dict.fromkeys(range(len(situation.needs)) if rest is None else rest, why)
        are_all_seen = failing.keys() <= {each.name for each in situation.sites}
        return stranded | plan.unfit if are_all_seen else stranded


def _most_hosts(steward: Steward) -> int:
    """On which a site's pilots can be at once."""
    pilots = steward.account.settings.max_pilots
    return min(len(steward.account.health.nodes) or pilots, pilots)


def _is_settled(record: Record) -> bool:
    """One that is listed after its cancel is watched further, as the site soon forgets how it ended."""
    return bool(record.cancelled and (record.left or record.missing))
