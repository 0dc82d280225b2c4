"""HTCondor's config language, and the slots that condor_startd 23.9 makes of a config."""
