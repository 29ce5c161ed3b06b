"""From a step's number to its batch on the device."""
