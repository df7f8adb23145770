"""What each API's reference promises of its replies, as rules. A rule yields a sentence for each way it is broken."""
