"""Beta regression."""
