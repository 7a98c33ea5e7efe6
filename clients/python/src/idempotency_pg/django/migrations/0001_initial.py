from django.db import migrations

from idempotency_pg.django._setup import install_edition


class Migration(migrations.Migration):
    initial = True
    # Going back keeps the keys, which other services may share.
    operations = [migrations.RunPython(install_edition, migrations.RunPython.noop)]
