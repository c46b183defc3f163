"""Not a task, so no job may have it imported."""

raise SystemExit("shop.bystander was imported")
