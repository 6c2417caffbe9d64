"""The picker's pages that find and download models."""
