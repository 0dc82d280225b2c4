"""`Factory`: keeps as many pilots at the sites as the demand needs, within the limits.

It has no clock or thread of its own. `runtime` steps it once a second, and `simulation` as its events come.
"""

from collections.abc import Iterable
from typing import Final

from msgspec.structs import replace

from slotwise.common.batch_system import Size
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import PilotSettings, Site
from slotwise.pilots.controller import ANSWER_TIME, LONGEST_ERROR, Runtime, SiteController
from slotwise.pilots.demand import DemandSource
from slotwise.pilots.ledger import Ledger, LedgerNotSaved, SiteRecord
from slotwise.pilots.rules import RULES
from slotwise.pilots.situation import (
    Order,
    Pilot,
    Plan,
    Rule,
    SiteView,
    Situation,
    budget_left,
    core_seconds,
    enforce_limits,
    places_left,
)
from slotwise.pilots.states import Cancellation
from slotwise.queue.requests import DemandQuery, DemandReport

_NO_USE: Final = "the rule has no use for it"


class Factory:
    """Each step takes in the sites' answers and the demand, asks the rule for a plan, and starts calls."""

    def __init__(
        self,
        settings: PilotSettings,
        ledger: Ledger,
        demand: DemandSource,
        runtime: Runtime,
        rule: Rule | None = None,
    ) -> None:
        """With no `rule`, it is the one that the settings name."""
        self.ledger: Final = ledger
        self.controllers: Final[dict[str, SiteController]] = {}
        """By the prefix of their tags."""
        self.supply: DemandReport | None = None
        """None while the demand is not known."""
        self.trouble = ""
        self.plan = Plan()
        """The latest, within the limits."""
        self.reasons: dict[str, str] = {}
        """By site, the plan's reason and whatever holds the site back."""
        self.actions: list[str] = []
        """The reasons for what the last step did."""
        self.unfit: dict[int, str] = {}
        """By a need's index."""
        self._table: Final = settings.pilots
        self._rule: Final = rule or RULES[settings.pilots.rule]
        self._demand: Final = demand
        self._runtime: Final = runtime
        self._news = DemandQuery()
        self._known_since = 0.0
        self._waiting_since: float | None = None
        self.use_sites(settings.sites)

    def use_sites(self, sites: dict[str, Site]) -> None:
        """All others in the ledger are cleared of pilots."""
        wanted = [self.ledger.add_site(name, site) for name, site in sites.items()]
        for prefix in self.ledger.data.sites:
            if prefix not in self.controllers:
                self.controllers[prefix] = SiteController(
                    self.ledger, prefix, self._runtime, self._demand, self._table.idle_timeout
                )
            self.controllers[prefix].tracker.is_draining = prefix not in wanted

    def pilots(self) -> list[Pilot]:
        return [pilot for each in self.controllers.values() for pilot in each.tracker.live()]

    def step(self, now: float) -> None:
        self._observe(now)
        if self.supply is not None:
            self._decide(self.supply, now)
        self._act(now)

    def begin_to_pause(self, now: float) -> None:
        """Idle pilots are let go first, so that none is cancelled just as it gets a task."""
        idle = [each.tag for each in self.pilots() if each.is_idle]
        self._news = replace(self._news, retire=idle)
        self._observe(now)

    def step_to_pause(self, now: float) -> None:
        """Cancels those that have no work, and leaves the rest to the next factory."""
        self._observe(now)
        how = Cancellation.IF_QUEUED if self.supply is None else Cancellation.ALWAYS
        for tracker in (each.tracker for each in self.controllers.values()):
            for record in [each for each in tracker.pilots.values() if each.tag not in tracker.members]:
                tracker.cancel(record, "the factory stopped", how)
        self._act(now)

    def is_paused(self) -> bool:
        """A pilot that is listed after its cancel is watched further, as the site soon forgets its ending."""
        records = (record for each in self.controllers.values() for record in each.site.pilots.values())
        cancelled = (each for each in records if each.cancellation)
        return all(each.cancel_accepted and (each.left or each.missing_since) for each in cancelled)

    def step_to_stop(self, now: float) -> None:
        """Cancels all, and cleans the sites."""
        for controller in self.controllers.values():
            controller.tracker.is_draining, controller.tracker.members = True, {}
            controller.calls.poll(now)
            controller.tracker.on_time(now)
        self._act(now)

    def _observe(self, now: float) -> None:
        for controller in self.controllers.values():
            controller.calls.poll(now)
        self._survey(now)
        for controller in self.controllers.values():
            if self.supply is not None:
                controller.tracker.on_supply(self.supply, self._known_since, now)
            controller.tracker.on_time(now)

    def _survey(self, now: float) -> None:
        ended = sorted(tag for each in self.controllers.values() for tag in each.tracker.unreported)
        if self.supply is None:
            self._known_since = now
        try:
            self.supply = self._demand.survey(replace(self._news, ended=ended), self.pilots())
            self.trouble, self._news = "", replace(self._news, retire=[])
        except (InputError, UnreachableError) as error:
            self.supply, self.trouble = None, f"The demand is not known: {error}"

    def _act(self, now: float) -> None:
        for prefix, controller in list(self.controllers.items()):
            controller.act(now)
            is_clear = controller.tracker.is_draining and not (
                controller.site.is_used or controller.calls.current
            )
            if is_clear and not controller.calls.recent(now):
                del self.controllers[prefix], self.ledger.data.sites[prefix]
        try:
            self.ledger.save()
        except LedgerNotSaved as error:
            self.trouble = str(error).replace("cannot", "Cannot", 1)

    def _decide(self, supply: DemandReport, now: float) -> None:
        active = {each.site.name: each for each in self.controllers.values() if not each.tracker.is_draining}
        wanted = [each for each in active.values() if supply.needs and each.site.settings.max_pilots]
        for controller in wanted:
            controller.prepare(now)
        # Without this wait, all the work would go to the site that answers first.
        is_learning = any(each.is_worth_waiting_for(now) for each in wanted)
        self._waiting_since = (self._waiting_since or now) if is_learning else None
        is_early = self._waiting_since is not None and now < self._waiting_since + ANSWER_TIME

        situation = self._situation(supply, active.values(), now)
        plan = self.plan = enforce_limits(situation, self._rule(situation))
        orders = [] if is_early else plan.submit
        for order in orders:
            active[order.site].accept(order, now)
        if plan.cancel or plan.retire:
            self._withdraw(plan)

        self._explain(situation, orders, active, now)
        is_known = all(each.capacity or each.site.health.trouble() for each in wanted)
        self.unfit = self._unfit(situation, wanted) if is_known else {}
        has_pilots = any(each.site.pilots for each in self.controllers.values())
        if is_known and not (is_early or plan.submit or has_pilots):  # as when the budget is spent
            held_back = " ".join(f"{name}: {why}" for name, why in self.reasons.items()).rstrip(".")
            self.unfit = dict.fromkeys(range(len(supply.needs)), held_back[:LONGEST_ERROR]) | self.unfit
        news = self._news_for(supply, [each.site for each in active.values()])
        self._news = replace(news, failure=_failure(_failing(wanted)))

    def _situation(
        self, supply: DemandReport, controllers: Iterable[SiteController], now: float
    ) -> Situation:
        """Pilots at sites that the rule is not shown count against the limits all the same."""
        table, pilots = self._table, self.pilots()
        budget = budget_left(table.max_core_hours, pilots, sum(self.ledger.data.spent.values()))
        views = []
        for controller in controllers:
            if largest := controller.capacity.largest if controller.capacity else controller.site.largest:
                views.append(self._view(controller, largest, pilots, budget, now))
        if table.max_pilots is not None:
            unshown = len(pilots) - sum(len(view.pilots) for view in views)
            table = replace(table, max_pilots=max(table.max_pilots - unshown, 0))
        return Situation(now, table, supply.needs, views, supply.local, budget, self._demand.pilots_join)

    def _view(
        self, controller: SiteController, largest: Size, pilots: list[Pilot], in_all: float | None, now: float
    ) -> SiteView:
        """It also tells the site's tracker whether the limits are reached. `in_all` is the shared budget."""
        site, tracker, settings = controller.site, controller.tracker, controller.site.settings
        same_name = [
            each for each in pilots if each.site == site.name
        ]  # a site that has moved has two records
        room = places_left(settings, same_name, self._table, len(pilots))
        budget = budget_left(settings.max_core_hours, same_name, self.ledger.data.spent.get(site.name, 0))
        budgets = [left for left in (budget, in_all) if left is not None]
        tracker.is_full = not room or any(left < core_seconds(each) for left in budgets for each in same_name)
        return SiteView(
            site.name,
            settings,
            largest,
            controller.capacity.cpus if controller.capacity else settings.size or largest.cpus,
            controller.holes(now),
            [each for each in same_name if each.tag in site.pilots],
            tracker.past(),
            room and min(controller.room(now).pilots, tracker.submittable(room)),
            budget,
        )

    def _withdraw(self, plan: Plan) -> None:
        """Pilots that join are retired by the demand source, which alone knows that they are still idle."""
        for tracker in (each.tracker for each in self.controllers.values()):
            for tag in tracker.pilots.keys() & plan.cancel:
                tracker.cancel(tracker.pilots[tag], _NO_USE, Cancellation.IF_QUEUED)
            for tag in () if self._demand.pilots_join else tracker.pilots.keys() & plan.retire:
                tracker.cancel(tracker.pilots[tag], _NO_USE)

    def _explain(
        self, situation: Situation, orders: list[Order], active: dict[str, SiteController], now: float
    ) -> None:
        plan, going = self.plan, {*self.plan.cancel, *self.plan.retire}
        acting = {each.site for each in orders}
        acting.update(view.name for view in situation.sites for each in view.pilots if each.tag in going)
        self.actions = [f"{name}: {why}" for name, why in plan.reasons.items() if name in acting]
        self.reasons = {
            name: f"{plan.reasons.get(name, '')} {controller.room(now).obstacle}".strip()
            if situation.needs
            else plan.reasons.get(name, "No pilot is needed.")
            for name, controller in active.items()
        }

    def _unfit(self, situation: Situation, controllers: list[SiteController]) -> dict[int, str]:
        """The plan's, with the needs that only a failing site could serve."""
        failing = _failing(controllers)
        if not failing:
            return self.plan.unfit
        why = _failure(failing)
        working = [each for each in situation.sites if each.name not in failing and each.settings.max_pilots]
        rest = self._rule(replace(situation, sites=working)).unfit if working else None
        stranded = dict.fromkeys(range(len(situation.needs)) if rest is None else rest, why)
        are_all_seen = failing.keys() <= {each.name for each in situation.sites}
        return stranded | self.plan.unfit if are_all_seen else stranded

    def _news_for(self, supply: DemandReport, sites: list[SiteRecord]) -> DemandQuery:
        """What the demand source is told at the next step."""
        coming = ", ".join(f"{count:,} at {site.name}" for site in sites if (count := site.coming()))
        return DemandQuery(
            self.plan.retire,
            unfit={job: why for index, why in self.unfit.items() for job in supply.needs[index].jobs},
            trouble=coming and f"waits for a pilot; queued or starting: {coming}",
            has_one_host=not coming or sum(map(_most_hosts, sites)) < 2,
        )


def _failing(controllers: list[SiteController]) -> dict[str, str]:
    return {each.site.name: why for each in controllers if (why := each.site.health.trouble())}


def _failure(failing: dict[str, str]) -> str:
    why = "; ".join(f"the site {name} is failing: {error.rstrip('.')}" for name, error in failing.items())
    return why and f"{why}. See `slotwise pilots status`"


def _most_hosts(site: SiteRecord) -> int:
    """On which its pilots can be at once."""
    pilots = site.settings.max_pilots
    return min(len(site.health.nodes) or pilots, pilots)
