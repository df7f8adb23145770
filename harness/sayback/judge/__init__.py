"""From a check and a target to a result: cases, controls and evidence."""
