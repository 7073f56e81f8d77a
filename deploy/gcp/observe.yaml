title: fleetmend observe
description: Reads VMs, their operations and reservations, the straggler log and metrics. Changes nothing.
stage: GA
includedPermissions:
  - compute.instances.get
  - compute.instances.list
  - compute.reservationSubBlocks.get  # only report-faulty-sub-block
  - compute.reservations.get
  - compute.zoneOperations.get
  - compute.zoneOperations.list
  - logging.logEntries.list  # only triage-slow-workload
  - monitoring.timeSeries.list  # only with stragglers.prometheus.google
