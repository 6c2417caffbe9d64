"""Speed and accuracy, side by side with other engines. docs/performance.md explains how to run them."""
