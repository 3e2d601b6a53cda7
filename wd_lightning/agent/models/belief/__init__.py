"""The default world model: a learned channel and reward, and a map of the sky with its uncertainty."""
