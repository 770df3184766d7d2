"""The privacy-critical core: accounting, exact noise, the ledger and measuring."""
