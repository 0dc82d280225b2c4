"""HTCondor's config language, and the slots that condor_startd makes of a config.

`reader` defines the `macros` of the files. From those, `machine` finds what there is to give out and
`slot_types` what each slot asks for. `startd` runs these steps and makes the slots.
"""
