"""What both growers share: keys for values, the scan for the best cut, and making a split."""
