import asyncio
import sys
from pathlib import Path

from tests.support.leaks import eventually

HERE = Path(__file__).parent
# With -P, this folder is not on their path.
SHOP = [sys.executable, "-P", str(HERE / "shop.py")]
ELDER = [sys.executable, "-P", str(HERE / "elder.py")]


async def until(condition):
    assert await asyncio.to_thread(eventually, condition)
