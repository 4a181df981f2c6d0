"""Times a loop that is the user's own. A backend's watcher records events, `cutting` turns them
into steps, and `timer` pauses the loop when it has enough of those."""
