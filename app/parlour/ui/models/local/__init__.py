"""The picker's page of local models."""
