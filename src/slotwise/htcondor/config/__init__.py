"""HTCondor's config language, and the slots that condor_startd makes of a config."""
