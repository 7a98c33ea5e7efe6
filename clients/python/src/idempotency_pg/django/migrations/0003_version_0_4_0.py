from django.db import migrations

from idempotency_pg.django._setup import install_edition


class Migration(migrations.Migration):
    dependencies = [("idempotency_pg", "0002_version_0_3_0")]
    operations = [migrations.RunPython(install_edition, migrations.RunPython.noop)]
