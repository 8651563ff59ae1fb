"""Runs a library's own tests beside fresh servers."""

import asyncio
import os

from .servers import Deployment


async def run_with_servers(command):
    pair, cluster = Deployment("sentinel"), Deployment("cluster")
    try:
        await asyncio.gather(pair.start(config=["cacheguard.bf-aliases yes"]), cluster.start())
        ports = {
            "PRIMARY_PORT": str(pair.primaries[0].port),
            "REPLICA_PORT": str(pair.replicas[0].port),
            "SENTINEL_PORT": str(pair.port),
            "CLUSTER_PORTS": " ".join(str(node.port) for node in cluster.primaries),
        }
        process = await asyncio.create_subprocess_exec(*command, env=os.environ | ports)
        try:
            return await process.wait() == 0
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
    finally:
        pair.remove()
        cluster.remove()
