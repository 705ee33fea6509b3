"""Runs jobs on Android phones, through adb."""
