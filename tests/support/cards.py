"""Cards to plan for."""

from cupymix._cuda.card import Card

HOPPER, ADA = Card("H100", 90, 132, 228 * 1024), Card("RTX 4090", 89, 128, 100 * 1024)
