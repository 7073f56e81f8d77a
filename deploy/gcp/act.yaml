title: fleetmend act
description: What fleetmend observe allows, and reporting a faulty host, starting its repair, and restarting its VM.
stage: GA
includedPermissions:
  - compute.instances.get
  - compute.instances.getGuestAttributes  # a VM's SSH host keys
  - compute.instances.list
  - compute.instances.performMaintenance
  - compute.instances.reset
  - compute.instances.start
  - compute.instances.stop
  - compute.instances.update  # what reportHostAsFaulty asks for
  - compute.reservationSubBlocks.get  # only report-faulty-sub-block
  - compute.reservationSubBlocks.reportFaulty  # the same
  - compute.reservations.get
  - compute.zoneOperations.get
  - compute.zoneOperations.list
  - logging.logEntries.list  # only triage-slow-workload
  - monitoring.timeSeries.list  # only with stragglers.prometheus.google
