"""Learns from a history's real start times what no file states, and says where the waiting went.

A `walk` runs the engine in lock-step with the `real_schedule`, and lists the jobs on which the two disagree.
`limits`, `closed_hours`, `outages` and `order` each propose rules that would remove disagreements. They fit
a rule on one half of the jobs, and keep it only if it predicts the decisions on the other half. A second walk
under the rules leaves a rest, which `holds` divides among chains, holds and the unexplained, and `causes`
adds up the waiting. `learner` has these steps in their order.
"""
