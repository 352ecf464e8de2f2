"""What later releases must keep. docs/compatibility.md has the promises."""
