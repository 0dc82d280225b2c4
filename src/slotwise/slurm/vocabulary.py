"""The keys and words of Slurm 22.05 to 26.05, and a few older ones that sites still have.

Slotwise has been checked against each of these. Any other may change a schedule, so no reader passes over
it in silence. To support a new Slurm, add its words here, and a rule for each that bears on scheduling.
"""

from typing import Final

NEWEST_VERSION: Final = "26.05"


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _any_case(text: str) -> frozenset[str]:
    """In lower case."""
    return _words(text.lower())


# What `scontrol show` prints.
JOB_FIELDS: Final = _words(
    """
    JobId ArrayJobId ArrayTaskId ArrayTaskThrottle HetJobId HetJobOffset JobName SLUID HetJobIdSet UserId
    GroupId MCS_label Priority Nice Account QOS WCKey JobState Reason FailedNode Dependency Requeue Restarts
    BatchFlag Reboot ExitCode DerivedExitCode RunTime TimeLimit TimeMin SubmitTime EligibleTime AccrueTime
    ResizeTime StartTime EndTime Deadline CronJob CrontabSpec PreemptEligibleTime PreemptTime SuspendTime
    SecsPreSuspend LastSchedEval Scheduler Partition AllocNode:Sid ReqNodeList ExcNodeList NodeList
    SchedNodeList BatchFeatures BatchHost StepMgrEnabled FedOrigin FedViableSiblings FedActiveSiblings
    NumNodes NumCPUs NumTasks CPUs/Task ReqB:S:C:T TRES ReqTRES AllocTRES Socks/Node NtasksPerN:B:S:C CoreSpec
    ThreadSpec JOB_GRES Nodes CPU_IDs Mem GRES MinCPUsNode MinMemoryNode MinMemoryCPU MinMemoryTRES
    MinTmpDiskNode MemUpdate Features DelayBoot ClusterFeatures Prefer Reservation OverSubscribe Exclusive
    Contiguous Licenses LicensesAlloc Network Command SubmitLine WorkDir AdminComment SystemComment Comment
    Extra StdErr StdIn StdOut SegmentSize SpreadSegments ConsolidateSegments Switches BurstBuffer
    BurstBufferState CPU_min_freq CPU_max_freq Governor GresAllowTaskSharing GresEnforceBind
    GresOneTaskPerSharing KillOInInvalidDependent KillOnInvalidDependent SpreadJob ExpeditedRequeue Power
    OOMKillStep CpusPerTres MemPerTres TresBind TresFreq TresPerJob TresPerNode TresPerSocket TresPerTask
    MailUser MailType NtasksPerTRES ContainerType Container ContainerID SELinuxContext ResvPorts
    """
)
NODE_FIELDS: Final = _words(
    """
    NodeName Arch CpuBind CoresPerSocket CPUAlloc CPUErr CPUEfctv CPUTot CPULoad AvailableFeatures
    ActiveFeatures Gres GresDrain GresUsed NodeAddr NodeHostName BcastAddr Port Version OS RealMemory AllocMem
    FreeMem Sockets Boards CoreSpecCount CPUSpecList MemSpecLimit RestrictedCoresPerGPU State ThreadsPerCore
    TmpDisk Weight Owner MCS_label NextState Partitions BootTime SlurmdStartTime LastBusyTime ResumeAfterTime
    SuspendTime CfgTRES AllocTRES CapWatts CurrentWatts AveWatts LowestJoules ConsumedJoules ExtSensorsJoules
    ExtSensorsWatts ExtSensorsTemp Reason Comment Extra InstanceId InstanceType ReservationName
    TLSCertTokenSet TLSCertLastRenewal Topology Parameters
    """
)
PARTITION_FIELDS: Final = _words(
    """
    PartitionName AllowGroups AllowAccounts DenyAccounts AllowQos DenyQos AllocNodes Alternate Default CpuBind
    QoS DefaultTime DisableRootJobs Exclusive ExclusiveUser ExclusiveTopo GraceTime Hidden MaxNodes MaxTime
    MinNodes LLN MaxCPUsPerNode MaxCPUsPerSocket NodeSets Nodes PriorityJobFactor PriorityTier RootOnly
    ReqResv OverSubscribe OverTimeLimit PreemptMode Topology State TotalCPUs TotalNodes SelectTypeParameters
    JobDefaults DefMemPerCPU DefMemPerNode MaxMemPerCPU MaxMemPerNode TRES TRESBillingWeights ResumeTimeout
    SuspendTimeout SuspendTime PowerDownOnIdle
    """
)
RESERVATION_FIELDS: Final = _words(
    """
    ReservationName StartTime EndTime Duration Nodes NodeCnt CoreCnt Features PartitionName Flags NodeName
    CoreIDs TRES AllowedPartitions QOS Users Groups Accounts Licenses State BurstBuffer Watts MaxStartDelay
    Comment
    """
)
FREE_TEXT: Final = frozenset(["Reason", "Comment", "Extra"])
"""Those fields of nodes and reservations in which an admin may write anything."""
RESERVATION_FLAGS: Final = _words(
    """
    MAINT FLEX OVERLAP IGNORE_JOBS HOURLY DAILY WEEKDAY WEEKEND WEEKLY SPEC_NODES ALL_NODES ANY_NODES STATIC
    PART_NODES FIRST_CORES TIME_FLOAT REPLACE REPLACE_DOWN PURGE_COMP NO_HOLD_JOBS_AFTER_END MAGNETIC
    USER_DELETE FORCE_START
    """
)

# What slurm.conf and `scontrol show config` have.
CONFIG_KEYS: Final = _any_case(
    """
    AccountingStorageBackupHost AccountingStorageEnforce AccountingStorageExternalHost AccountingStorageHost
    AccountingStorageLoc AccountingStorageParameters AccountingStoragePass AccountingStoragePort
    AccountingStorageTRES AccountingStorageType AccountingStorageUser AccountingStoreFlags
    AccountingStoreJobComment AcctGatherEnergyType AcctGatherFilesystemType AcctGatherInfinibandType
    AcctGatherInterconnectType AcctGatherNodeFreq AcctGatherProfileType AllowSpecResourcesUsage
    AuthAltParameters AuthAltTypes AuthInfo AuthType BackupAddr BackupController BatchStartTimeout
    BcastExclude BcastParameters BOOT_TIME BurstBufferParameters BurstBufferType CacheGroups CertgenParameters
    CertgenType CertmgrParameters CertmgrType CheckpointType CliFilterParameters CliFilterPlugins ClusterName
    CommunicationParameters CompleteWait ControlAddr ControlMachine CoreSpecPlugin CpuFreqDef CpuFreqGovernors
    CredType CryptoType DataParserParameters DebugFlags DefaultStorageHost DefaultStorageLoc
    DefaultStoragePass DefaultStoragePort DefaultStorageType DefaultStorageUser DefMemPerCPU DefMemPerNode
    DependencyParameters DisableRootJobs DownNodes EioTimeout EnforcePartLimits Epilog EpilogMsgTime
    EpilogSlurmctld EpilogTimeout ExtSensorsFreq ExtSensorsType FairShareDampeningFactor FastSchedule
    FederationParameters FirstJobId FrontendName GetEnvTimeout GpuFreqDef GresTypes GroupUpdateForce
    GroupUpdateTime HASH_VAL HashPlugin HealthCheckInterval HealthCheckNodeState HealthCheckProgram
    HealthCheckTimeout HttpParserType InactiveLimit InteractiveStepOptions JobAcctGatherFrequency
    JobAcctGatherParams JobAcctGatherType JobCheckpointDir JobCompHost JobCompLoc JobCompParams JobCompPass
    JobCompPassScript JobCompPort JobCompType JobCompUser JobContainerType JobCredentialPrivateKey
    JobCredentialPublicCertificate JobDefaults JobFileAppend JobRequeue JobSubmitPlugins KeepAliveTime
    KillOnBadExit KillWait LaunchParameters LaunchType Layouts LicenseParameters Licenses LogTimeFormat
    MailDomain MailProg MaxArraySize MaxBatchRequeue MaxDBDMsgs MaxJobCount MaxJobId MaxMemPerCPU
    MaxMemPerNode MaxNodeCount MaxStepCount MaxTasksPerNode MCSParameters MCSPlugin MemLimitEnforce
    MessageTimeout MetricsAuthUsers MetricsParameters MetricsType MinJobAge MpiDefault MpiParams
    MsgAggregationParams MULTIPLE_SLURMD NamespaceType NEXT_JOB_ID NodeFeaturesPlugins NodeName NodeSet
    OverTimeLimit PartitionName PluginDir PlugStackConfig PowerAction PowerParameters PowerPlugin
    PreemptExemptTime PreemptMode PreemptParameters PreemptType PrEpParameters PrEpPlugins PriorityCalcPeriod
    PriorityDecayHalfLife PriorityFavorSmall PriorityFlags PriorityMaxAge PriorityParameters
    PrioritySiteFactorParameters PrioritySiteFactorPlugin PriorityType PriorityUsageResetPeriod
    PriorityWeightAge PriorityWeightAssoc PriorityWeightFairshare PriorityWeightJobSize
    PriorityWeightPartition PriorityWeightQOS PriorityWeightTRES PrivateData ProctrackType Prolog
    PrologEpilogTimeout PrologFlags PrologSlurmctld PrologTimeout PropagatePrioProcess PropagateResourceLimits
    PropagateResourceLimitsExcept RebootProgram ReconfigFlags RequeueExit RequeueExitHold ResumeFailProgram
    ResumeProgram ResumeRate ResumeTime ResumeTimeout ResvEpilog ResvOverRun ResvProlog ReturnToService
    RoutePlugin SallocDefaultCommand SbcastParameters SchedulerAuth SchedulerParameters SchedulerPort
    SchedulerRootFilter SchedulerTimeSlice SchedulerType ScronParameters SelectType SelectTypeParameters
    SLURM_CONF SLURM_VERSION SlurmctldAddr SlurmctldDebug SlurmctldHost SlurmctldHttpAuthParameters
    SlurmctldLogFile SlurmctldParameters SlurmctldPidFile SlurmctldPlugstack SlurmctldPort
    SlurmctldPrimaryOffProg SlurmctldPrimaryOnProg SlurmctldSyslogDebug SlurmctldTimeout SlurmdDebug
    SlurmdHttpAuthParameters SlurmdLogFile SlurmdParameters SlurmdPidFile SlurmdPort SlurmdSpoolDir
    SlurmdSyslogDebug SlurmdTimeout SlurmdUser SlurmSchedLogFile SlurmSchedLogLevel SlurmUser SrunEpilog
    SrunPortRange SrunProlog StateSaveLocation SuspendExcNodes SuspendExcParts SuspendExcStates SuspendProgram
    SuspendRate SuspendTime SuspendTimeout SwitchParameters SwitchType TaskEpilog TaskPlugin TaskPluginParam
    TaskProlog TCPTimeout TLSParameters TLSType TmpFS TopologyParam TopologyPlugin TrackWCKey TreeWidth
    UnkillableStepProgram UnkillableStepTimeout UrlParserType UsePAM VSizeFactor WaitTime X11Parameters
    """
)
NODE_KEYS: Final = _any_case(
    """
    BcastAddr Boards CoreSpecCount CoresPerSocket CPUs CPUSpecList CpuBind Features Gres GresConf MemSpecLimit
    NodeAddr NodeHostname Parameters Port RealMemory Reason RestrictedCoresPerGPU Sockets SocketsPerBoard
    State SuspendTime ThreadsPerCore TmpDisk Topology TRESWeights Weight
    """
)
PARTITION_KEYS: Final = _any_case(" ".join([*PARTITION_FIELDS, "DefCpuPerGPU", "DefMemPerGPU", "Priority"]))
LINES: Final = {
    "nodename": NODE_KEYS,
    "partitionname": PARTITION_KEYS,
    "nodeset": _any_case("Features Nodes"),
    "downnodes": _any_case("Reason State"),
    "frontendname": _any_case("AllowGroups AllowUsers DenyGroups DenyUsers FrontendAddr Port Reason State"),
    "switchname": _any_case("Level LinkSpeed Nodes Switches"),
    "poweraction": _any_case("Location Program"),
}
"""The keys that begin a line with keys of its own, and those keys."""
SCHEDULER_PARAMETERS: Final = _any_case(
    """
    Ignore_NUMA allow_zero_lic assoc_limit_continue assoc_limit_stop batch_sched_delay bb_array_stage_cnt
    bf_allow_magnetic_slot bf_busy_nodes bf_continue bf_hetjob_immediate bf_hetjob_prio
    bf_ignore_newly_avail_nodes bf_interval bf_job_part_count_reserve bf_licenses bf_max_job_array_resv
    bf_max_job_assoc bf_max_job_part bf_max_job_start bf_max_job_test bf_max_job_user bf_max_job_user_part
    bf_max_time bf_min_age_reserve bf_min_prio_reserve bf_node_space_size bf_one_resv_per_job bf_resolution
    bf_running_job_reserve bf_topopt_enable bf_topopt_iterations bf_window bf_window_linear bf_yield_interval
    bf_yield_rpc_cnt bf_yield_rpc_count bf_yield_sleep build_queue_timeout correspond_after_task_cnt
    default_queue_depth defer defer_batch delay_boot disable_hetero_steps disable_hetjob_steps
    disable_job_shrink disable_user_top enable_hetjob_steps enable_job_state_cache enable_user_top
    extra_constraints ignore_constraint_validation ignore_prefer_validation kill_invalid_depend
    max_array_tasks max_depend_depth max_job_bf max_rpc_cnt max_rpc_count max_sched_time max_script_size
    max_submit_line_size max_switch_wait no_backup_scheduling no_env_cache nohold_on_prolog_fail
    pack_serial_at_end partition_job_depth permit_job_expansion preempt_reorder_count preempt_strict_order
    preempt_youngest_first reduce_completing_frag requeue_delay requeue_on_resume_failure
    requeue_setup_env_fail salloc_wait_nodes sbatch_wait_nodes sched_interval sched_max_job_start
    sched_min_interval spec_cores_first step_retry_count step_retry_time time_min_as_soft_limit whole_hetjob
    whole_pack
    """
)
SELECT_PARAMETERS: Final = _any_case(
    """
    CR_CPU CR_CPU_Memory CR_Core CR_Core_Memory CR_Socket CR_Socket_Memory CR_Memory CR_LLN
    CR_CORE_DEFAULT_DIST_BLOCK CR_NO_DIST_TOPO_BLOCK CR_ONE_TASK_PER_CORE CR_Pack_Nodes ENFORCE_BINDING_GRES
    LL_SHARED_GRES MULTIPLE_SHARING_GRES_PJ ONE_TASK_PER_SHARING_GRES OTHER_CONS_RES OTHER_CONS_TRES
    """
)
PRIORITY_FLAGS: Final = _any_case(
    """
    ACCRUE_ALWAYS CALCULATE_RUNNING DEPTH_OBLIVIOUS FAIR_TREE INCR_ONLY MAX_TRES MAX_TRES_GRES NO_FAIR_TREE
    NO_NORMAL_ALL NO_NORMAL_ASSOC NO_NORMAL_PART NO_NORMAL_QOS NO_NORMAL_TRES SMALL_RELATIVE_TO_TIME
    """
)
LISTS: Final = {
    "SchedulerParameters": SCHEDULER_PARAMETERS,
    "SelectTypeParameters": SELECT_PARAMETERS,
    "PriorityFlags": PRIORITY_FLAGS,
    "PreemptParameters": _words(
        "min_exempt_priority reclaim_licenses reorder_count send_user_signal strict_order suspend_grace_time"
        " youngest_first"
    ),
    "AccountingStorageEnforce": _words("none 0 1 2 all associations limits nojobs nosteps qos safe wckeys"),
}
"""The keys whose values are lists of words that bear on scheduling, with those words."""
PRIVATE_DATA: Final = _words("accounts cloud events jobs nodes partitions reservations usage users")
PLUGINS: Final = {
    "SchedulerType": ("sched/backfill", "sched/builtin"),
    "PriorityType": ("priority/basic", "priority/multifactor"),
    "PreemptType": ("preempt/none", "preempt/partition_prio", "preempt/qos"),
    "SelectType": tuple(
        f"select/{each}" for each in ("cons_tres", "cons_res", "linear", "cray_aries", "cray")
    ),
}

# What sacctmgr exports, with the spelling of `conf.exports.key_of`.
ACCOUNTING_KEYS: Final = _any_case(
    """
    Account AdminLevel Classification Cluster Comment Coordinator CoordAccounts DefAcct DefaultAccount
    DefaultQOS DefaultWCKey DefWCKey Descr Description Fairshare Flags GraceTime GrpCPUMins GrpCPURunMins
    GrpCPUs GrpJobs GrpJobsAccrue GrpMem GrpNodes GrpSubmit GrpTRES GrpTRESMins GrpTRESRunMins GrpWall ID LFT
    LimitFactor Lineage MaxCPUMins MaxCPURunMinsPU MaxCPUs MaxCPUsPU MaxJobs MaxJobsAccrue MaxJobsAccruePA
    MaxJobsAccruePU MaxJobsPA MaxJobsPU MaxNodes MaxNodesPU MaxSubmit MaxSubmitPA MaxSubmitPU MaxTRES
    MaxTRESMins MaxTRESPA MaxTRESPerNode MaxTRESPU MaxTRESRunMins MaxTRESRunMinsPA MaxTRESRunMinsPU MaxWall
    MinCPUs MinPrioThres MinPrioThresh MinPrioThreshold MinTRES Name Org Organization ParentID ParentName
    ParID Partition Preempt PreemptExemptTime PreemptMode Priority QOS QOSRAW RawUsage RGT UsageFactor
    UsageThres UsageThreshold User WCKeys
    """
)
QOS_FLAGS: Final = _any_case(
    """
    DenyOnLimit EnforceUsageThreshold NoDecay NoReserve NotSet OverPartQOS PartitionMaxNodes PartitionMinNodes
    PartitionTimeLimit Relative RequiresReservation UsageFactorSafe
    """
)
