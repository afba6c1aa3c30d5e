"""The built-in targets: each folder holds a printer, a compiler call and a device."""
