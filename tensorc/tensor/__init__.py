"""The lazy tensor: its cell, its views, its dtype rules, and how it is computed."""
